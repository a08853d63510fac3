"""`tilewright tune`: timing each kernel's candidate plans, and keeping those that win."""
