"""Providers that hand regions to another runtime. Like a third party's, they use only the public API."""
