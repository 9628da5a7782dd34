// From (outer, rows, columns) to (outer, columns, rows), through a tile in local memory.
//
// UNIT: the element's type. TILE_ROWS, TILE_COLUMNS: of a work-group's tile.

typedef struct {
    long rows, columns;
    Radix row_tiles, column_tiles;
} Geometry;

kernel void transpose(global uchar *restrict y, const global uchar *restrict x, Offsets offsets, ENDING, Geometry g) {
    local UNIT tile[TILE_ROWS][TILE_COLUMNS + 1];
    item outer = get_group_id(0);
    long left = (long)take_digit(&outer, g.column_tiles) * TILE_COLUMNS;
    long top = (long)take_digit(&outer, g.row_tiles) * TILE_ROWS;
    const global UNIT *from = (const global UNIT *)(x + offsets.of[1]) + (outer * g.rows + top) * g.columns + left;
    global UNIT *to = (global UNIT *)(y + offsets.of[0]) + (outer * g.columns + left) * g.rows + top;
    int rows = min(g.rows - top, (long)TILE_ROWS), columns = min(g.columns - left, (long)TILE_COLUMNS);

    for (int i = get_local_id(0); i < TILE_ROWS * TILE_COLUMNS; i += get_local_size(0)) {
        int row = i / TILE_COLUMNS, column = i % TILE_COLUMNS;
        if (row < rows && column < columns) tile[row][column] = from[row * g.columns + column];
    }
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int i = get_local_id(0); i < TILE_ROWS * TILE_COLUMNS; i += get_local_size(0)) {
        int row = i % TILE_ROWS, column = i / TILE_ROWS;
        if (row < rows && column < columns) to[column * g.rows + row] = tile[row][column];
    }
}
