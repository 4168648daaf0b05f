"""The state that lets an interrupted job resume: manifest, record spans and locks."""
