#!/bin/sh
# Stands in for a compiler that has no OpenMP, such as Clang without libomp.
case " $* " in
    *" -fopenmp "*) echo "error: unsupported option '-fopenmp'" >&2; exit 1 ;;
esac
exec cc "$@"
