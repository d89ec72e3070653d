"""The chart types of a report. Each draws itself and exports its data as a DataFrame."""
