"""What is published about the five benchmarks, and the other names under which they lie on disks."""

from collections.abc import Iterable
from dataclasses import dataclass, field

from carom.data.names import spelling_key


@dataclass(frozen=True)
class Benchmark:
    """A benchmark's published domains, classes and image counts.

    `folders` starts with DomainBed's. `images` counts each domain, in DomainBed's order. The spelling of
    `classes` matters: DomainBed sorts them by case, and its splits follow that order.
    """

    title: str
    folders: tuple[str, ...]
    images: dict[str, int]
    classes: list[str]
    # A pattern for the original files' names, without their endings.
    file_names: str = ".*"
    domain_aliases: dict[str, str] = field(default_factory=dict)
    class_aliases: dict[str, str] = field(default_factory=dict)
    # The counts behind published tables, where today's download gives others.
    images_in_papers: dict[str, int] | None = None
    defined_by_lists: bool = False
    defined_by_annotations: bool = False


# The classes, as DomainBed's folders spell them.
_TERRA_INCOGNITA_CLASSES = "bird bobcat cat coyote dog empty opossum rabbit raccoon squirrel"

_OFFICE_HOME_CLASSES = """
    Alarm_Clock Backpack Batteries Bed Bike Bottle Bucket Calculator Calendar Candles Chair Clipboards
    Computer Couch Curtains Desk_Lamp Drill Eraser Exit_Sign Fan File_Cabinet Flipflops Flowers Folder
    Fork Glasses Hammer Helmet Kettle Keyboard Knives Lamp_Shade Laptop Marker Monitor Mop Mouse Mug
    Notebook Oven Pan Paper_Clip Pen Pencil Postit_Notes Printer Push_Pin Radio Refrigerator Ruler
    Scissors Screwdriver Shelf Sink Sneakers Soda Speaker Spoon TV Table Telephone ToothBrush Toys
    Trash_Can Webcam
"""

_DOMAIN_NET_CLASSES = """
    The_Eiffel_Tower The_Great_Wall_of_China The_Mona_Lisa aircraft_carrier airplane alarm_clock ambulance
    angel animal_migration ant anvil apple arm asparagus axe backpack banana bandage barn baseball
    baseball_bat basket basketball bat bathtub beach bear beard bed bee belt bench bicycle binoculars bird
    birthday_cake blackberry blueberry book boomerang bottlecap bowtie bracelet brain bread bridge
    broccoli broom bucket bulldozer bus bush butterfly cactus cake calculator calendar camel camera
    camouflage campfire candle cannon canoe car carrot castle cat ceiling_fan cell_phone cello chair
    chandelier church circle clarinet clock cloud coffee_cup compass computer cookie cooler couch cow crab
    crayon crocodile crown cruise_ship cup diamond dishwasher diving_board dog dolphin donut door dragon
    dresser drill drums duck dumbbell ear elbow elephant envelope eraser eye eyeglasses face fan feather
    fence finger fire_hydrant fireplace firetruck fish flamingo flashlight flip_flops floor_lamp flower
    flying_saucer foot fork frog frying_pan garden garden_hose giraffe goatee golf_club grapes grass
    guitar hamburger hammer hand harp hat headphones hedgehog helicopter helmet hexagon hockey_puck
    hockey_stick horse hospital hot_air_balloon hot_dog hot_tub hourglass house house_plant hurricane
    ice_cream jacket jail kangaroo key keyboard knee knife ladder lantern laptop leaf leg light_bulb
    lighter lighthouse lightning line lion lipstick lobster lollipop mailbox map marker matches megaphone
    mermaid microphone microwave monkey moon mosquito motorbike mountain mouse moustache mouth mug
    mushroom nail necklace nose ocean octagon octopus onion oven owl paint_can paintbrush palm_tree panda
    pants paper_clip parachute parrot passport peanut pear peas pencil penguin piano pickup_truck
    picture_frame pig pillow pineapple pizza pliers police_car pond pool popsicle postcard potato
    power_outlet purse rabbit raccoon radio rain rainbow rake remote_control rhinoceros rifle river
    roller_coaster rollerskates sailboat sandwich saw saxophone school_bus scissors scorpion screwdriver
    sea_turtle see_saw shark sheep shoe shorts shovel sink skateboard skull skyscraper sleeping_bag
    smiley_face snail snake snorkel snowflake snowman soccer_ball sock speedboat spider spoon spreadsheet
    square squiggle squirrel stairs star steak stereo stethoscope stitches stop_sign stove strawberry
    streetlight string_bean submarine suitcase sun swan sweater swing_set sword syringe t-shirt table
    teapot teddy-bear telephone television tennis_racquet tent tiger toaster toe toilet tooth toothbrush
    toothpaste tornado tractor traffic_light train tree triangle trombone truck trumpet umbrella underwear
    van vase violin washing_machine watermelon waterslide whale wheel windmill wine_bottle wine_glass
    wristwatch yoga zebra zigzag
"""

_DOMAIN_NET = {
    "clipart": 48129,
    "infograph": 51605,
    "painting": 72266,
    "quickdraw": 172500,
    "real": 172947,
    "sketch": 69128,
}
_LOCATIONS = ("location_100", "location_38", "location_43", "location_46")
_VLCS = ["bird", "car", "chair", "dog", "person"]

BENCHMARKS = {
    "pacs": Benchmark(
        "PACS",
        folders=("PACS", "kfold"),
        images={"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929},
        classes=["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"],
        file_names=r"pic_\d{3}|\d{3}_\d{4}|n\d{8}_\d+(-\d+)?|\d{4,5}",
    ),
    "vlcs": Benchmark(
        "VLCS",
        folders=("VLCS",),
        images={"Caltech101": 1415, "LabelMe": 2656, "SUN09": 3282, "VOC2007": 3376},
        classes=_VLCS,
        domain_aliases={"CALTECH": "Caltech101", "SUN": "SUN09", "PASCAL": "VOC2007"},
        class_aliases={str(number): name for number, name in enumerate(_VLCS)},
    ),
    "office_home": Benchmark(
        "Office-Home",
        folders=("office_home", "OfficeHomeDataset_10072016", "office_home_dg"),
        images={"Art": 2427, "Clipart": 4365, "Product": 4439, "Real World": 4357},
        classes=_OFFICE_HOME_CLASSES.split(),
        file_names=r"\d{5}",
    ),
    "terra_incognita": Benchmark(
        "TerraIncognita",
        folders=("terra_incognita",),
        images=dict(zip(_LOCATIONS, (4741, 9736, 3970, 5883), strict=True)),
        classes=_TERRA_INCOGNITA_CLASSES.split(),
        file_names=r"[0-9a-f-]{36}",
        domain_aliases={name.replace("location_", "L"): name for name in _LOCATIONS},
        class_aliases={"landscape": "empty"},
        images_in_papers=dict(zip(_LOCATIONS, (4879, 9767, 4020, 6122), strict=True)),
        defined_by_annotations=True,
    ),
    "domain_net": Benchmark(
        "DomainNet",
        folders=("domain_net",),
        images=_DOMAIN_NET,
        classes=_DOMAIN_NET_CLASSES.split(),
        file_names=r"[a-z]+_\d{3}_\d{6}",
        # Its parquet copy numbers the domains.
        domain_aliases={str(number): name for number, name in enumerate(_DOMAIN_NET)},
        defined_by_lists=True,
    ),
}


def recognise(domains: Iterable[str]) -> str | None:
    """The benchmark whose domains are all among these. Bare numbers could be anyone's."""
    keys = {spelling_key(name) for name in domains if not name.isdigit()}
    for name, benchmark in BENCHMARKS.items():
        meanings = {domain: domain for domain in benchmark.images} | benchmark.domain_aliases
        if {meant for alias, meant in meanings.items() if spelling_key(alias) in keys} == {*benchmark.images}:
            return name
    return None
