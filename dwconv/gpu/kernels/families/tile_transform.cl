// target = LEFT source RIGHT^T + bias, for LANES channels of one tile.
//
// LEFT, RIGHT: matrices, of OUT_ROWS x IN_ROWS and OUT_COLUMNS x IN_COLUMNS. Their zeros cost nothing.
// HAS_BIAS: `bias` is read.

typedef struct {
    long image, tile_row, tile_column, row, column, offset;  // in elements
    long row_step, top, height, column_step, left, width;
} Grid;

typedef struct {
    long count;
    Grid source, target;
    Radix packets, columns, rows;
} Geometry;

#define CORNER(grid) (grid.offset + image * grid.image + row * grid.tile_row + column * grid.tile_column + channel)
#define EXISTS(grid, i, j) \
    ((ulong)(row * grid.row_step + i - grid.top) < grid.height && \
     (ulong)(column * grid.column_step + j - grid.left) < grid.width)

kernel void tile_transform(
    global uchar *restrict y, const global uchar *restrict x, const global uchar *restrict bias, Offsets offsets,
    ENDING, Geometry g
) {
    if (get_global_id(0) >= g.count) return;
    const real left[OUT_ROWS][IN_ROWS] = LEFT, right[OUT_COLUMNS][IN_COLUMNS] = RIGHT;
    item image = get_global_id(0);
    position channel = take_digit(&image, g.packets) * LANES;
    position column = take_digit(&image, g.columns), row = take_digit(&image, g.rows);

    real halfway[OUT_ROWS][IN_COLUMNS][LANES], values[LANES], starts[LANES];
    UNROLLED(a, OUT_ROWS) UNROLLED(j, IN_COLUMNS) UNROLLED(lane, LANES) halfway[a][j][lane] = 0;
    const long source = CORNER(g.source), target = CORNER(g.target);
    UNROLLED(j, IN_COLUMNS) UNROLLED(i, IN_ROWS) {
        UNROLLED(lane, LANES) values[lane] = 0;
        if (EXISTS(g.source, i, j))
            load_reals(values, x + offsets.of[1], source + i * g.source.row + j * g.source.column, INPUT, false);
        UNROLLED(a, OUT_ROWS) if (left[a][i] != 0) {
            UNROLLED(lane, LANES) halfway[a][j][lane] = fma(left[a][i], values[lane], halfway[a][j][lane]);
        }
    }

    UNROLLED(lane, LANES) starts[lane] = 0;
    if (HAS_BIAS) load_reals(starts, bias, channel, INPUT == FLOAT64 ? FLOAT64 : FLOAT32, false);
    Finish finish = load_finish(numbers, 0, epilogue);
    UNROLLED(a, OUT_ROWS) UNROLLED(b, OUT_COLUMNS) {
        UNROLLED(lane, LANES) values[lane] = starts[lane];
        UNROLLED(j, IN_COLUMNS) if (right[b][j] != 0) {
            UNROLLED(lane, LANES) values[lane] = fma(right[b][j], halfway[a][j][lane], values[lane]);
        }
        if (EXISTS(g.target, a, b))
            finish_reals(y + offsets.of[0], target + a * g.target.row + b * g.target.column, values, &finish, epilogue);
    }
}
