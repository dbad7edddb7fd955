"""Reads a log, a file or a folder, as turn records: ours, bare ones, `.json` arrays and call logs.

Every record that comes out is a dict with the five fixed keys, whose `events` are dicts with a string `type`.
In a bare record all else may be missing, or of any type.

`sources` cuts files into JSON values, `outline` checks each, and `scan` walks a whole log with those two.
`prompts` and `blobs` put back what a record holds only once.
"""
