"""Turns a failing case into a finding, by running more cases on the kernel.

Start at `diagnosers.py`, which lists the ways to diagnose a failure in the order they are tried.
The last and most general way is in `investigation.py`. It has these phases:

    stability      Does the case fail on its own, every time?
    elimination    Which features of the case does the failure need? They decide its kind.
    shortfall      Is the arithmetic narrower than declared?
    shrinking      What is the smallest shape that fails?
    conditions     At which shapes does it fail?
    explanations   What does the kernel compute instead?
    exemptions     Which declaration would cover it, if the limit is intended?
    write_up       The `Finding`, with a standalone `script` that repeats the failure.

Every phase makes its experiments through an `Inquiry`. The result is a `Diagnosis` (`record.py`),
and `KnownCauses` (`known.py`) keeps those so that one bug is reported once.
"""
