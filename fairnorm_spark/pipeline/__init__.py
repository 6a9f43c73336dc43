"""The stages of an audit, wired together. No maths lives here."""
