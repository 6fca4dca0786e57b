//! The delta rule over one strip of a head's state.

use super::lanes::Lanes;
use crate::kernels::{DeltaRow, Strip};

/// One sweep updates the state, reads it with this row's query, and reads it with the next row's key.
#[inline(always)]
pub(super) unsafe fn delta_rule<L: Lanes>(
    state: &mut [Strip],
    rows: &[DeltaRow],
    out: &mut [Strip],
) {
    assert!(rows.iter().all(|row| [row.query.len(), row.key.len()] == [state.len(); 2]));
    let Some(first) = rows.first() else { return };
    let mut recalled = [L::splat(0); 2];
    for (values, &key) in state.iter().zip(first.key) {
        for half in 0..2 {
            let values = L::load(values.as_ptr().add(16 * half).cast());
            recalled[half] = recalled[half].add_product(values, L::splat_float(key));
        }
    }
    for (index, (row, out)) in rows.iter().zip(out).enumerate() {
        let next_key = rows.get(index + 1).unwrap_or(row).key;
        let (fade, mut change) = (L::splat_float(row.fade), [L::splat(0); 2]);
        for half in 0..2 {
            let value = L::load(row.value.as_ptr().add(16 * half).cast());
            change[half] =
                value.minus(recalled[half].times(fade)).times(L::splat_float(row.strength));
        }
        let mut read = [L::splat(0); 2];
        recalled = read;
        for (at, values) in state.iter_mut().enumerate() {
            let key = L::splat_float(*row.key.get_unchecked(at));
            let query = L::splat_float(*row.query.get_unchecked(at));
            let next_key = L::splat_float(*next_key.get_unchecked(at));
            for half in 0..2 {
                let place = values.as_mut_ptr().cast::<L>().add(half);
                let values = place.read_unaligned().times(fade).add_product(key, change[half]);
                place.write_unaligned(values);
                read[half] = read[half].add_product(values, query);
                recalled[half] = recalled[half].add_product(values, next_key);
            }
        }
        out.as_mut_ptr().cast::<[L; 2]>().write_unaligned(read);
    }
}
