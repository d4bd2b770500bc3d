"""The plain torch loop, which defines every answer. It neither prints nor writes files."""
