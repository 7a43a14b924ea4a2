"""Tables, figures and dashboards made from stored records, without torch."""
