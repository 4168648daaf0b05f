"""Model definitions, their file format and pyramid planning. Independent of the device."""
