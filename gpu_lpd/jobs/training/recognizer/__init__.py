"""The training recipe of the plate recognizer. Run this package as a module for its commands."""
