"""Reading tables as they really come. These modules load pyarrow, so DataModules import them when they load."""
