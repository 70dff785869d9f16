"""Follows what one package's Python code uses of another's, by walking it with what is known in advance.

Versions, signatures and the shapes of tuples are known; a program's input is not. What depends on something
unknown is left undecided, and is never a finding.
"""
