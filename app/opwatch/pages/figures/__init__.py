"""Plotly figures as plain documents.

A colour is the name of a CSS variable, which charts.js looks up, so that one figure serves both
themes. Plotly reads labels as HTML with templates, so all uploaded text goes through `parts.text`.
"""
