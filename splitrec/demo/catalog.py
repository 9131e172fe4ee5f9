"""The demo shop's catalog. Each product is offered by a few made-up brands, and some come in colors or sizes."""

from collections.abc import Iterator
from typing import NamedTuple

# Each department's brands, and its products with their usual prices, in the order in which people tend to want them.
# A product that is marked `c` comes in colors, and one that is marked `s` in sizes.
DEPARTMENTS = {
    "Camping": (
        "Northfell, Trailmere, Pinegate",
        "Tent 180 c, Sleeping bag 85 c, Sleeping mat 45, Camp stove 40, Gas canister 7, Cook set 35, Head torch 25, "
        "Lantern 28, Camp chair 38 c, Water filter 42, Dry bag 16 s, Tarp 48",
    ),
    "Coffee": (
        "Emberhill, Slowpour, Cremaworks",
        "Coffee beans 12, Hand grinder 60, Pour-over dripper 22 c, Paper filters 5, Gooseneck kettle 55, "
        "Coffee scale 35, Moka pot 30 s, Milk frother 25, Espresso cups 18 c, Tamper 20, Bean canister 24, "
        "Cold brew jug 26",
    ),
    "Baking": (
        "Hearthwell, Goldcrumb, Millbrae",
        "Mixing bowl 18 s, Bread flour 4, Dried yeast 3, Proofing basket 16, Dough scraper 6, Loaf tin 12, "
        "Cooling rack 10, Rolling pin 14, Cake tin 15 s, Piping bag 8, Oven thermometer 9, Bread knife 28",
    ),
    "Running": (
        "Stridewell, Fleetmoor, Pacelark",
        "Running shoes 110 c, Running socks 12 s, Running shorts 32 s, Sports watch 190, Heart rate strap 55, "
        "Running belt 20, Energy gels 18, Foam roller 24, Rain jacket 90 s, Reflective vest 15, Trail shoes 120 c, "
        "Hydration pack 70",
    ),
    "Gardening": (
        "Greenhollow, Rootwise, Fernbank",
        "Tomato seeds 3, Seed trays 8, Potting compost 9, Watering can 19 c, Trowel 11, Garden gloves 10 s, "
        "Plant labels 4, Bamboo canes 7, Garden twine 4, Plant food 8, Pruning shears 24, Compost bin 55",
    ),
    "Guitar": (
        "Fretwood, Tonehaven, Stringmoor",
        "Acoustic guitar 220, Clip-on tuner 14, Guitar picks 5 c, Chord book 12, Capo 15, Guitar strap 22 c, "
        "Guitar strings 9, String winder 6, Guitar stand 20, Gig bag 40, Metronome 25, Practice amp 95",
    ),
    "Photography": (
        "Lumetra, Focalux, Brightfield",
        "Mirrorless camera 850, Memory card 28, Spare battery 45, Camera bag 60 c, Prime lens 290, Lens filter 35, "
        "Tripod 110, Remote release 22, Flash 130, Softbox 50 s, Zoom lens 520, Photo paper 16",
    ),
    "Dogs": (
        "Wagmere, Pawstead, Houndleigh",
        "Puppy food 26, Dog bowl 12, Dog bed 55 s, Collar 16 c, Dog lead 18 c, Training treats 6, Chew toy 9, "
        "Harness 30 s, Dog brush 13, Dog shampoo 10, Ball launcher 11, Travel crate 75",
    ),
    "Cycling": (
        "Spokeline, Velomoor, Gearhaven",
        "Bike helmet 60 c, Bike lock 40, Bike lights 32, Floor pump 35, Inner tubes 10, Tyre levers 4, Multi-tool 20, "
        "Chain oil 8, Mudguards 30, Pannier rack 38, Pannier bag 65 c, Cycling gloves 24 s",
    ),
    "Painting": (
        "Ochrefield, Huecraft, Sablewick",
        "Sketchbook 11 s, Pencil set 13, Watercolour set 34, Round brushes 17, Watercolour paper 15, Mixing palette 7, "
        "Masking tape 4, Acrylic paints 27, Canvas pack 21 s, Easel 58, Palette knife 6, Varnish 12",
    ),
}
_VARIANTS = {"c": ("Green", "Blue", "Red", "Black"), "s": ("Medium", "Small", "Large"), "": ("",)}
_RANGES = (("", 1.0), ("Everyday", 0.7), ("Pro", 1.5))  # each brand's, with its prices relative to the usual ones


class Product(NamedTuple):
    name: str
    price: int
    variants: tuple[str, ...]


class Item(NamedTuple):
    """A row of the items file."""

    item: str
    title: str
    category: str
    brand: str
    price: float
    group: str  # it joins the variants of one brand's product


def item_id(name: str) -> str:
    return name.lower().replace(" ", "-")


def products(department: str) -> Iterator[Product]:
    for entry in DEPARTMENTS[department][1].split(", "):
        *words, last = entry.split()
        price, mark = (last, "") if last.isdigit() else (words.pop(), last)
        yield Product(" ".join(words), int(price), _VARIANTS[mark])


def offers(department: str, product: Product) -> list[list[Item]]:
    """Each brand's variants of a product. The first of all has the product's name as its id, such as `tent`."""
    found: list[list[Item]] = []
    for brand, (line, level) in zip(DEPARTMENTS[department][0].split(", "), _RANGES, strict=True):
        title = " ".join(filter(None, [brand, line, product.name.lower()]))
        group = item_id(f"{brand} {product.name}" if found else product.name)
        price = round(product.price * level) - 0.01
        first, *others = product.variants[: 2 if found else None]
        names = [(group, first), *((item_id(f"{group} {variant}"), variant) for variant in others)]
        found.append(
            [
                Item(item, f"{title}, {variant.lower()}" if variant else title, department, brand, price, group)
                for item, variant in names
            ]
        )
    return found
