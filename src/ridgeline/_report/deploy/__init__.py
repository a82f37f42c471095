"""Words for a service that was read, and for a deployment that was written."""
