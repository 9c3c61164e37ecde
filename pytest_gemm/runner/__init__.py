"""Turns cases into calls, makes them where they can do no harm, and judges what comes back."""
