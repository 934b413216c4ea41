"""Every public function and command beside its fastest peer. See `__main__` for the usage."""
