"""Reading drawn tokens back from a page."""

TOKEN = ".colored-tokens > span > span"
WHITE, FULL, FULL_NEGATIVE = "rgb(255, 255, 255)", "rgb(213, 94, 0)", "rgb(0, 114, 178)"
MARKUP = "</script><!--<script><b id='injected'>&amp; {{ 7 * 7 }} \u2028\"é\\"


def _each_token(scope, expression):
    scope.locator(TOKEN).first.wait_for()
    return scope.locator(TOKEN).evaluate_all(f"spans => spans.map(span => {expression})")


def texts(scope):
    return [text.replace("\xa0", " ") for text in _each_token(scope, "span.textContent")]


def colours(scope):
    return _each_token(scope, "getComputedStyle(span).backgroundColor")


def marked(scope):
    """The positions of the tokens that are drawn with each mark."""
    shadows = _each_token(scope, "getComputedStyle(span).boxShadow")
    return {
        name: [position for position, shadow in enumerate(shadows) if colour in shadow]
        for name, colour in (("pivot", "rgb(0, 0, 0)"), ("crossing", "rgb(0, 114, 178)"))
    }


def hovered_value(scope, position):
    scope.locator(TOKEN).nth(position).hover()
    return scope.locator(".colored-tokens > div").inner_text().strip()


def added(elements, side):
    """The text that styles put before or after each element."""
    return elements.evaluate_all(
        f"all => all.map(one => getComputedStyle(one, '::{side}').content)"
    )


def tagged(scope, name):
    """The positions of the tokens that carry a tag."""
    texts(scope)
    tags = added(scope.locator(".colored-tokens > span"), "before")
    return [position for position, tag in enumerate(tags) if name in tag]
