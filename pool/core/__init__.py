"""The types, tables and checks that every layer shares."""
