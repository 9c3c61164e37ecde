def pytest_itemcollected(item):
    """Put every test under this folder in the `ladders` tier."""
    item.add_marker("ladders")
