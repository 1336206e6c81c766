"""The doors, which bring other libraries' work to the registry. Each is imported only when used."""
