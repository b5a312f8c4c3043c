from tests.web.reading import Page


def text_of(response):
    """Whatever its status."""
    return Page(response).text
