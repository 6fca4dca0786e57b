use image::metadata::Orientation;
use image::{DynamicImage, RgbImage};

/// Rows of pixels from the top, with a byte each for red, green and blue.
#[derive(Clone, PartialEq, Eq)]
pub struct Rgb(pub(super) RgbImage);

impl Rgb {
    /// `None` unless there are three bytes for each pixel.
    pub fn new([height, width]: [usize; 2], bytes: Vec<u8>) -> Option<Self> {
        let fits = height.checked_mul(width)?.checked_mul(3)? == bytes.len();
        let pixels = RgbImage::from_raw(width.try_into().ok()?, height.try_into().ok()?, bytes)?;
        fits.then_some(Self(pixels))
    }

    /// Height and width.
    pub fn size(&self) -> [usize; 2] {
        [self.0.height() as usize, self.0.width() as usize]
    }

    pub fn bytes(&self) -> &[u8] {
        self.0.as_raw()
    }

    /// Stops at the picture's edges.
    pub(crate) fn cropped(&self, [top, left]: [usize; 2], size: [usize; 2]) -> Self {
        let [all_rows, all_columns] = self.size();
        let [height, width] = [size[0].min(all_rows - top), size[1].min(all_columns - left)];
        let rows = self.bytes().chunks_exact(3 * all_columns).skip(top).take(height);
        let rows: Vec<_> = rows.map(|row| &row[3 * left..][..3 * width]).collect();
        Self::new([height, width], rows.concat()).expect("whole rows")
    }

    pub(crate) fn turned(self, orientation: Orientation) -> Self {
        let mut picture = DynamicImage::ImageRgb8(self.0);
        picture.apply_orientation(orientation);
        Self(picture.into_rgb8())
    }
}

/// Height and width after [`Rgb::turned`].
pub(crate) fn turned_size([height, width]: [usize; 2], orientation: Orientation) -> [usize; 2] {
    use Orientation::{Rotate90, Rotate90FlipH, Rotate270, Rotate270FlipH};
    match orientation {
        Rotate90 | Rotate270 | Rotate90FlipH | Rotate270FlipH => [width, height],
        _ => [height, width],
    }
}
