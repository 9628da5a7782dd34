"""The one public signature of each operator: arguments, then a spec, then a plan on some backend."""
