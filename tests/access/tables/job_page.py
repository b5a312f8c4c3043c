from tests.access.expecting import READ, READ_JOB, api, page

ROUTES = [
    api("GET jobs/<int:id>/failure", READ_JOB),
    api("GET jobs/<int:id>/efficiency", READ_JOB),
    page("GET job-readings", READ),
]
