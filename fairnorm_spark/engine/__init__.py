"""The distributed computation: blocks, comparisons, cohort statistics, selection and counting."""
