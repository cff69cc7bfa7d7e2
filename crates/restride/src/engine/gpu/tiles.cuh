// What the shifted tile and the sector tile share. Their elements are contiguous along x in the
// source, and along y in the destination.
//
// The first x_rank axes fuse into x and the next y_rank into y, of x_len and y_len elements. An
// item is one tile, and a plane has x_items by y_items of them.
//
// ELEMENT  bytes in an element

constexpr int THREADS = 256;

// A tile of COLUMNS elements along x and ROWS along y. Its first SHARED rows are also the last of
// the tile before it.
template <int COLUMNS, int ROWS, int SHARED>
struct Tile {
    Offset x0, y0;
    Place plane;
    int columns;  // those that the plane has; none if its index is bad

    INLINE Tile(Count item, const Binding& binding, const Shape& shape) {
        Count column, row;
        split_tile(item, column, row, shape);
        x0 = (Offset)column * COLUMNS;
        y0 = (Offset)row * (ROWS - SHARED) - SHARED;
        plane = locate_one(item, shape.x_rank + shape.y_rank, shape.rank, binding, shape);
        columns = plane.valid ? (int)min((Offset)shape.x_len - x0, (Offset)COLUMNS) : 0;
    }

    // Where row `y` starts in the source. The nearest row stands in for one outside the plane.
    INLINE Offset src_row(int y, const Binding& binding, const Shape& shape) const {
        const Offset nearest = min(max(y0 + y, (Offset)0), (Offset)shape.y_len - 1);
        const Place row = locate_one(nearest, shape.x_rank, shape.x_rank + shape.y_rank, binding, shape);
        return plane.src + row.src + x0 * ELEMENT;
    }

    // Where column `x` starts in the destination, if its first rows are counted too.
    INLINE Offset dst_row(int x, const Binding& binding, const Shape& shape) const {
        return plane.dst + locate_one(x0 + x, 0, shape.x_rank, binding, shape).dst + y0 * ELEMENT;
    }

    // The rows from `first_row` to `end_row` lie in the plane.
    INLINE int first_row() const { return y0 < 0 ? SHARED : 0; }
    INLINE int end_row(const Shape& shape) const { return (int)min((Offset)shape.y_len - y0, (Offset)ROWS); }
};
