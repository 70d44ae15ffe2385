static int32_t LEVEL(count_lines)(struct rows rows, int64_t i)
{
    float buffer[PACKED_WIDTH];
    const float *row = load(rows, i, rows.width, buffer);
    int32_t count = 0;
    for (size_t j = 0; j < rows.width; j++)
        count += row[j] != 0;
    return count ? (SLOT_HEAD + 4 * count + LINE_BYTES - 1) / LINE_BYTES : 0;
}

/* Overwrites `slot` with row i times `scale`. */
static void LEVEL(pack_row)(struct rows rows, int64_t i, float scale, char *slot)
{
    float buffer[PACKED_WIDTH], values[PACKED_WIDTH + LANES];
    const float *row = load(rows, i, rows.width, buffer);
    uint16_t masks[PACKED_WIDTH / 16] = {0};
    size_t count = 0, j = 0;
#if LANES == 16
    for (; j + LANES <= rows.width; j += LANES) {
        __m512 lanes = _mm512_loadu_ps(row + j);
        __mmask16 mask = masks[j / 16] = _mm512_cmpneq_ps_mask(lanes, _mm512_setzero_ps());
        _mm512_storeu_ps(values + count, _mm512_maskz_compress_ps(mask, lanes * scale));
        count += (size_t)__builtin_popcount(mask);
    }
#endif
    for (unsigned mask = 0; j < rows.width; j++) {
        mask = (j % 16 ? mask : 0) | (unsigned)(row[j] != 0) << j % 16;
        masks[j / 16] = (uint16_t)mask;
        values[count] = scale * row[j];
        count += row[j] != 0;
    }
    memcpy(slot, masks, SLOT_HEAD);
    memcpy(slot + SLOT_HEAD, values, 4 * count);
}
