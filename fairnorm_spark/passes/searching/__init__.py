"""The passes of identification: gather the probes, search the gallery, and count the errors."""
