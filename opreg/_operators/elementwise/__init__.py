"""`Activation`, `Elementwise`, `Cast` and `SpecialFunction`, which work element by element."""
