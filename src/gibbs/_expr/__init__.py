"""Expressions: the graph, its operations, tracing and derivatives."""
