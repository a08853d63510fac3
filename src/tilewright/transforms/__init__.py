"""Passes over the IR that do not depend on the target."""
