"""What the tests of both pages do in a browser."""

from tests.helpers import wait_for


def as_a_phone(browser):
    screen = {"width": 360, "height": 700, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)


def lines_in(browser, selector):
    """Returns the most lines that the text of any such element is broken into."""
    script = """
        return Math.max(...[...document.querySelectorAll(arguments[0])].map((element) => {
            const range = document.createRange();
            range.selectNodeContents(element);
            return range.getClientRects().length;
        }));
    """
    return browser.execute_script(script, selector)


def copied(browser):
    browser.execute_cdp_cmd(
        "Browser.grantPermissions", {"permissions": ["clipboardReadWrite", "clipboardSanitizedWrite"]}
    )
    browser.find_element("id", "copy").click()
    wait_for(lambda: browser.find_element("id", "status").text == "Copied.", seconds=20)
    return browser.execute_async_script("navigator.clipboard.readText().then(arguments[0])")


def downloaded(browser, tmp_path):
    folder = tmp_path / "downloads"
    browser.execute_cdp_cmd("Browser.setDownloadBehavior", {"behavior": "allow", "downloadPath": str(folder)})
    browser.find_element("id", "download").click()
    wait_for(lambda: any(path.stat().st_size for path in folder.glob("*.tsv")), seconds=20)
    return next(folder.glob("*.tsv")).read_text("utf-8-sig")
