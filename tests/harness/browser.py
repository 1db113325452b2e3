"""Debian's Chromium, headless, used as a person would use it: by what the page says."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

from selenium.common.exceptions import (
    ElementClickInterceptedException,
    ElementNotInteractableException,
    NoSuchElementException,
    StaleElementReferenceException,
)
from selenium.webdriver.chrome.options import Options
from selenium.webdriver.chrome.service import Service
from selenium.webdriver.chrome.webdriver import WebDriver
from selenium.webdriver.common.by import By
from selenium.webdriver.remote.webelement import WebElement

from harness.system import wait_until

SWITCHES = (
    "--headless",
    "--no-sandbox",  # Root cannot have it, nor can most containers.
    "--disable-dev-shm-usage",
    "--disable-gpu",
    "--hide-scrollbars",
    # Nothing but loopback can be reached.
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
)
NOT_YET = (
    ElementNotInteractableException,
    NoSuchElementException,
    StaleElementReferenceException,
    ElementClickInterceptedException,
)


class Browser:
    """Running once made. What looks for an element waits for it."""

    def __init__(self) -> None:
        options: Any = Options()
        options.binary_location = "/usr/bin/chromium"
        options.accept_insecure_certs = True  # A node signs its own.
        options.ignore_local_proxy_environment_variables()
        options.set_capability("goog:loggingPrefs", {"browser": "ALL", "performance": "ALL"})
        for switch in SWITCHES:
            options.add_argument(switch)
        self.driver: Any = WebDriver(service=Service("/usr/bin/chromedriver"), options=options)
        self.set_screen()

    def __enter__(self) -> "Browser":
        return self

    def __exit__(self, *_: object) -> None:
        self.driver.quit()

    def set_screen(self, width: int = 1400, height: int = 900, scheme: str = "light") -> None:
        metrics = {"width": width, "height": height, "deviceScaleFactor": 1, "mobile": False}
        self.driver.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", metrics)
        features = [{"name": "prefers-color-scheme", "value": scheme}]
        self.driver.execute_cdp_cmd("Emulation.setEmulatedMedia", {"features": features})

    def screenshot(self, file: Path) -> None:
        file.write_bytes(self.driver.get_screenshot_as_png())

    def script(self, source: str, *arguments: object) -> Any:
        return self.driver.execute_script(source, *arguments)

    # Reading.

    def texts(self, selector: str) -> list[str]:
        """Of the elements that match now, each on one line."""
        found = self.script("return [...document.querySelectorAll(arguments[0])].map((e) => e.innerText)", selector)
        return [" ".join((text or "").split()) for text in found]

    def wait_for(self, selector: str, *parts: str) -> str:
        """The text of an element that shows all of `parts`."""

        def match() -> str | None:
            return next((text for text in self.texts(selector) if all(part in text for part in parts)), None)

        try:
            return wait_until(match, f"{parts} in {selector}")
        except TimeoutError as error:
            raise TimeoutError(f"{error}; the page says: {self.texts('body')}") from None

    def wait_for_row(self, table: str, *parts: str) -> str:
        return self.wait_for(f"table[aria-label='{table}'] tbody tr", *parts)

    def console(self) -> list[str]:
        """The errors and warnings since the last call."""
        return [entry["message"] for entry in self.driver.get_log("browser") if entry["level"] in ("SEVERE", "WARNING")]

    def requests(self) -> list[str]:
        """The URLs that were asked for since the last call."""
        messages = (json.loads(entry["message"])["message"] for entry in self.driver.get_log("performance"))
        return [each["params"]["request"]["url"] for each in messages if each["method"] == "Network.requestWillBeSent"]

    # Acting.

    def _act(self, xpath: str, action: Callable[[WebElement], object]) -> None:
        def acted() -> bool:
            try:
                action(self.driver.find_element(By.XPATH, xpath))
            except NOT_YET:
                return False
            return True

        wait_until(acted, xpath)

    def click(self, label: str) -> None:
        """A button, link or box to tick. While a dialog is open, one of its own."""
        self._act(
            "//*[self::button or self::a or self::label][ancestor::dialog or not(//dialog)]"
            f"[@aria-label='{label}' or normalize-space()='{label}']",
            WebElement.click,
        )

    def fill(self, label: str, text: str) -> None:
        def replace(element: Any) -> None:
            element.send_keys("\ue009a\ue000\ue003", text)  # Ctrl-A, then Backspace.

        self._act(f"//input[@aria-label='{label}' or ancestor::label/span[1]='{label}']", replace)

    def choose(self, label: str, start: str) -> None:
        self._act(
            f"//select[@aria-label='{label}' or ../span[1]='{label}']/option[starts-with(., '{start}')]",
            WebElement.click,
        )

    def press(self, *keys: str) -> None:
        self.driver.switch_to.active_element.send_keys(*keys)

    def focused(self) -> str:
        return str(self.driver.switch_to.active_element.accessible_name)

    def log_in(self, user: str, password: str) -> None:
        self.fill("User", user)
        self.fill("Password", password)
        self.click("Log in")
