"""Makes docs/images/chat.png from a real chat.

    PYTHONPATH=scripts python tests/page/screenshot.py

The speeds in the picture are measured, so use an idle machine. TOKENMILL_BIN names the binary.
"""

import io

from driving import ROOT, Tab, binary, chromium
from PIL import Image

from servers import serving

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PICTURE = ROOT / "docs/images/chat.png"


def main() -> None:
    command = [str(binary()), "serve", MODEL, "--quant=q8_0", "--temperature=0"]
    with serving(command) as server, chromium() as browser:
        size = {"width": 960, "height": 780}
        tab = Tab(browser, server.url, viewport=size, device_scale_factor=1.25).open()
        tab.ask("What is the capital of France?")
        tab.ask("Now tell me in one sentence why the sky is blue.")
        tab.button("Probabilities").click()
        # Room for the whole chat, and for the alternatives below it.
        height = tab.page.locator("#turns").evaluate("it => it.offsetHeight") + 200
        tab.page.set_viewport_size({"width": size["width"], "height": height})
        tab.page.locator(".token-list .unsure").last.hover()
        picture = Image.open(io.BytesIO(tab.page.screenshot())).convert("RGB")
    PICTURE.parent.mkdir(exist_ok=True)
    picture.save(PICTURE, optimize=True)


if __name__ == "__main__":
    main()
