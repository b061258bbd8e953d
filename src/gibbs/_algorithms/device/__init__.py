"""log p in a framework's own array operations, without reading any of its arrays on the host.

A bad value cannot raise there, so it gives NaN for its sample. So does a numeric log Z that fails its check.
"""
