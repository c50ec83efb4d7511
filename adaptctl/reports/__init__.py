"""Findings in words, figures and the HTML page, all made from stored records."""
