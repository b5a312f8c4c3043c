from tests.access.expecting import MANAGE, READ, api, page

ROUTES = [
    api("GET audit", READ, query="project=vision"),
    page("GET audit", MANAGE),
]
