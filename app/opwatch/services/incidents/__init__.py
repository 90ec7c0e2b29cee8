"""Incidents: their state, their triage and their wording."""
