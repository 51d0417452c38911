"""What Bazel's built-in workspace loads from rules_python, forwarded to the native rules."""

def py_binary(**kwargs):
    native.py_binary(**kwargs)

def py_test(**kwargs):
    native.py_test(**kwargs)
