// Image files, made ready to send.

/** What the server decodes. */
const SENT_AS_THEY_ARE = ["image/png", "image/jpeg", "image/webp", "image/gif"];
/** A larger picture is scaled down, since each turn sends the whole conversation again. */
const MAX_EDGE = 2048;
const MAX_BYTES = 2 << 20;
const JPEG_QUALITY = 0.9;

/**
 * @param {File} file
 * @returns {Promise<import("./conversation.js").Picture>}
 */
export async function readPicture(file) {
  const bitmap = await createImageBitmap(file).catch(() => {
    throw new Error(`${file.name} cannot be read as an image. Use PNG, JPEG, WebP or GIF.`);
  });
  const scale = Math.min(1, MAX_EDGE / Math.max(bitmap.width, bitmap.height));
  const isReady = scale === 1 && file.size <= MAX_BYTES && SENT_AS_THEY_ARE.includes(file.type);
  const url = isReady ? await dataUrl(file) : asJpeg(bitmap, scale);
  bitmap.close();
  return { name: file.name, url };
}

/** @type {(bitmap: ImageBitmap, scale: number) => string} */
function asJpeg(bitmap, scale) {
  const canvas = document.createElement("canvas");
  canvas.width = Math.max(1, Math.round(bitmap.width * scale));
  canvas.height = Math.max(1, Math.round(bitmap.height * scale));
  const context = /** @type {CanvasRenderingContext2D} */ (canvas.getContext("2d"));
  // As the server does with transparency.
  context.fillStyle = "white";
  context.fillRect(0, 0, canvas.width, canvas.height);
  context.imageSmoothingQuality = "high";
  context.drawImage(bitmap, 0, 0, canvas.width, canvas.height);
  return canvas.toDataURL("image/jpeg", JPEG_QUALITY);
}

/** @type {(file: File) => Promise<string>} */
function dataUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(String(reader.result));
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}
