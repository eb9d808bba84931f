name: diffnaf
display_name: diffnaf
contributions:
  commands:
    - id: diffnaf.dock
      title: Reconstruct a CT scan
      python_name: diffnaf.napari.dock:Dock
    - id: diffnaf.read
      title: Open a CT scan or volume
      python_name: diffnaf.napari.reader:reader_for
  widgets:
    - command: diffnaf.dock
      display_name: Reconstruct
  readers:
    - command: diffnaf.read
      accepts_directories: true
      filename_patterns: ["*.toml", "*.xtekct", "*.pca", "*.nii", "*.nii.gz"]
