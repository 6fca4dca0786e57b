//! Resizing with Pillow's results, bit for bit: one axis at a time, with fixed-point weights and
//! bytes in between.

use std::f64::consts::PI;

use super::Rgb;

const FRACTION_BITS: u32 = 22;
/// Rows that the horizontal pass takes at once.
const BAND: usize = 16;
/// Bytes that are summed side by side.
const LANES: usize = 3 * BAND;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Filter {
    Bilinear,
    Bicubic,
    Lanczos,
}

impl Filter {
    /// By Pillow's number, which processor files use.
    pub fn numbered(number: u64) -> Option<Self> {
        match number {
            1 => Some(Self::Lanczos),
            2 => Some(Self::Bilinear),
            3 => Some(Self::Bicubic),
            _ => None,
        }
    }

    fn radius(self) -> f64 {
        match self {
            Self::Bilinear => 1.0,
            Self::Bicubic => 2.0,
            Self::Lanczos => 3.0,
        }
    }

    fn weight(self, distance: f64) -> f64 {
        let sinc = |x: f64| if x == 0.0 { 1.0 } else { (x * PI).sin() / (x * PI) };
        match (self, distance.abs()) {
            (_, x) if x >= self.radius() => 0.0,
            (Self::Bilinear, x) => 1.0 - x,
            (Self::Bicubic, x) if x < 1.0 => (1.5 * x - 2.5) * x * x + 1.0,
            (Self::Bicubic, x) => (((x - 5.0) * x + 8.0) * x - 4.0) * -0.5,
            (Self::Lanczos, x) => sinc(x) * sinc(x / 3.0),
        }
    }

    fn windows(self, from: usize, to: usize) -> Vec<Window> {
        let scale = from as f64 / to as f64;
        // Shrinking widens the filter, so that every input counts.
        let stretch = scale.max(1.0);
        let reach = self.radius() * stretch;
        let window = |index| {
            let centre = (index as f64 + 0.5) * scale;
            let first = (centre - reach + 0.5) as usize;
            let end = ((centre + reach + 0.5) as usize).min(from);
            let weight = |at| self.weight((at as f64 - centre + 0.5) * (1.0 / stretch));
            let weights: Vec<f64> = (first..end).map(weight).collect();
            let total: f64 = weights.iter().sum();
            let fixed =
                |weight: f64| (weight / total * f64::from(1 << FRACTION_BITS)).round() as i32;
            Window { first, weights: weights.iter().copied().map(fixed).collect() }
        };
        (0..to).map(window).collect()
    }
}

/// The run of inputs that makes one output.
struct Window {
    first: usize,
    weights: Vec<i32>,
}

impl Window {
    #[inline]
    fn blend(&self, lines: &[[u8; LANES]]) -> [u8; LANES] {
        let mut sums = [1 << (FRACTION_BITS - 1); LANES];
        for (line, &weight) in lines[self.first..].iter().zip(&self.weights) {
            for (sum, &value) in sums.iter_mut().zip(line) {
                *sum += i32::from(value) * weight;
            }
        }
        let mut blended = [0; LANES];
        for (byte, sum) in blended.iter_mut().zip(sums) {
            *byte = (sum >> FRACTION_BITS).clamp(0, 255) as u8;
        }
        blended
    }
}

impl Rgb {
    pub(crate) fn resized(&self, [height, width]: [usize; 2], filter: Filter) -> Self {
        let [from_height, from_width] = self.size();
        match (height == from_height, width == from_width) {
            (true, true) => self.clone(),
            (true, false) => self.with_width(width, filter),
            (false, true) => self.with_height(height, filter),
            // The order changes the rounding. This is how Pillow 13 chooses it.
            _ if from_height > height + 2 * from_width.saturating_sub(width) => {
                self.with_height(height, filter).with_width(width, filter)
            }
            (false, false) => self.with_width(width, filter).with_height(height, filter),
        }
    }

    /// Turns each band of rows on its side, so that a column's bytes lie together.
    fn with_width(&self, width: usize, filter: Filter) -> Self {
        let [height, from] = self.size();
        let windows = filter.windows(from, width);
        let mut output = vec![[0; 3]; height * width];
        let mut columns = vec![[0; LANES]; from];
        let bands = self.bytes().as_chunks::<3>().0.chunks(BAND * from);
        for (band, output) in bands.zip(output.chunks_mut(BAND * width)) {
            for (y, row) in band.chunks_exact(from).enumerate() {
                for (column, pixel) in columns.iter_mut().zip(row) {
                    column.as_chunks_mut().0[y] = *pixel;
                }
            }
            for (x, window) in windows.iter().enumerate() {
                let column = window.blend(&columns);
                for (row, pixel) in output.chunks_exact_mut(width).zip(column.as_chunks().0) {
                    row[x] = *pixel;
                }
            }
        }
        Self::new([height, width], output.into_flattened()).expect("whole rows")
    }

    fn with_height(&self, height: usize, filter: Filter) -> Self {
        let [from, width] = self.size();
        let (windows, stride) = (filter.windows(from, height), 3 * width);
        let mut output = vec![0; height * stride];
        let mut strip = vec![[0; LANES]; from];
        for left in (0..stride).step_by(LANES) {
            let len = LANES.min(stride - left);
            for (line, row) in strip.iter_mut().zip(self.bytes().chunks_exact(stride)) {
                line[..len].copy_from_slice(&row[left..][..len]);
            }
            for (row, window) in output.chunks_exact_mut(stride).zip(&windows) {
                row[left..][..len].copy_from_slice(&window.blend(&strip)[..len]);
            }
        }
        Self::new([height, width], output).expect("whole rows")
    }
}
