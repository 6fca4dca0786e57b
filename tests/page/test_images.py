"""Pictures, for the model that takes them."""

import base64
import io

from conftest import Visit
from driving import Tab
from PIL import Image, ImageDraw
from playwright.sync_api import expect

GIVE_FILE = """(field, [kind, name, data]) => {
  const files = new DataTransfer();
  const bytes = Uint8Array.from(atob(data), (it) => it.charCodeAt(0));
  files.items.add(new File([bytes], name, { type: "image/png" }));
  const options = { bubbles: true, cancelable: true, clipboardData: files, dataTransfer: files };
  field.dispatchEvent(new (kind === "paste" ? ClipboardEvent : DragEvent)(kind, options));
}"""


def red_disc(width: int = 320, height: int = 240) -> bytes:
    picture = Image.new("RGB", (width, height), "white")
    ImageDraw.Draw(picture).circle((width / 2, height / 2), height / 3, fill="red")
    file = io.BytesIO()
    picture.save(file, "PNG")
    return file.getvalue()


def give(tab: Tab, kind: str, name: str, file: bytes) -> None:
    tab.message.evaluate(GIVE_FILE, [kind, name, base64.b64encode(file).decode()])


def test_a_picture_comes_by_button_paste_or_drop_and_the_model_sees_it(visit: Visit) -> None:
    tab = visit().open(detail="low", max_tokens=8)
    page = tab.page
    give(tab, "drop", "disc.png", red_disc())
    expect(page.get_by_role("alert")).to_have_text("SmolLM2-135M-Instruct does not take images.")

    page.get_by_role("combobox", name="Model").select_option("SmolVLM-256M-Instruct")
    with page.expect_file_chooser() as chooser:
        tab.button("Attach images").click()
    chooser.value.set_files({"name": "disc.png", "mimeType": "image/png", "buffer": red_disc()})
    give(tab, "paste", "pasted.png", red_disc())
    give(tab, "drop", "dropped.png", red_disc())
    give(tab, "drop", "broken.png", b"no picture")
    expect(page.get_by_role("alert")).to_contain_text("broken.png cannot be read as an image.")
    expect(page.get_by_role("list", name="Attached images").get_by_role("img")).to_have_count(3)
    tab.photograph("attachments")
    tab.button("Remove pasted.png").click()
    tab.button("Remove dropped.png").click()

    tab.ask("What colour is the shape?")
    expect(tab.answer).to_contain_text("red", ignore_case=True)
    picture, _ = tab.sent()["messages"][0]["content"]
    assert base64.b64decode(picture["image_url"]["url"].split(",")[1]) == red_disc()
    tab.photograph("image")

    tab.expected.append("status of 400")
    page.get_by_role("combobox", name="Model").select_option("SmolLM2-135M-Instruct")
    tab.ask("And now?")
    expect(tab.reply).to_contain_text("The model cannot read this chat.")

    tab.button("New chat").click()
    page.get_by_role("combobox", name="Model").select_option("SmolVLM-256M-Instruct")
    expect(page.get_by_text("512 tokens of context · takes images")).to_be_visible()


def test_a_large_picture_is_scaled_down(visit: Visit) -> None:
    tab = visit()
    tab.store("model", "SmolVLM-256M-Instruct")
    tab.open().mock_reply({"content": "A disc."})
    give(tab, "paste", "photo.png", red_disc(4096, 1024))
    expect(tab.page.get_by_role("img", name="photo.png")).to_be_visible()
    tab.ask("")
    url = tab.sent()["messages"][0]["content"][0]["image_url"]["url"]
    sent = Image.open(io.BytesIO(base64.b64decode(url.split(",")[1])))
    assert (sent.format, sent.size) == ("JPEG", (2048, 512))
