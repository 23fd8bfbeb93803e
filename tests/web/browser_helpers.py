"""Steps and assertions that the browser tests share."""


def open_page(page, server, path):
    page.goto(server.link)
    page.goto(server.url + path)


def assert_fits_width(page, locator):
    box = locator.bounding_box()
    assert 0 <= box["x"] <= box["x"] + box["width"] <= page.viewport_size["width"]
    assert page.locator("html").evaluate("html => html.scrollWidth") == page.viewport_size["width"]
