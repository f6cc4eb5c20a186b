"""Every figure of docs/performance.md.

A *section* is a module that fills one table. It has ``CASES``, keyed by name, whose values start
with a label; ``measure(name, plan)``, which returns a record for JSON; and ``HEADER`` and
``cells(record)``, which word it.
"""
