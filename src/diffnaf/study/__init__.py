"""Methods compared over subjects, view counts and seeds."""
