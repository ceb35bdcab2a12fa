"""Reads rosters and matches uploads to students."""
