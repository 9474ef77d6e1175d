"""Procedures: the library's side of docs/procedure-protocol.md."""
