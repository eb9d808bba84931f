"""Neural fields of attenuation, and the loop that fits them to views."""
