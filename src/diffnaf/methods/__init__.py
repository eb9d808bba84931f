"""From a `RefinerInput` to a `Result`."""
